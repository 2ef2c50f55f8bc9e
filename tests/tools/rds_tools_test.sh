# shellcheck shell=bash

test_main_starts_on_a_clear_stack() {
  skip_if_sanitized "a sanitizer's own calls use the stack, or move the variables off it"
  expect_status 0 rds-run rds_tools_habits
  expect out '^dirty bytes: 0$'
}

test_the_modules_folder_has_a_key() {
  rds_tools_habits >plain
  expect_status 0 rds-run rds_tools_habits
  expect out '^module: 53[0-9a-f]{6}$'
  expect out "^$(grep others plain)$"
}
