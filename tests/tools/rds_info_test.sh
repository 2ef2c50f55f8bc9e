# shellcheck shell=bash

test_watching_creates_no_host() {
  rds-info --watch 20ms --json >watch.out &
  eventually awk 'END { exit NR < 3 }' watch.out
  expect_status 0 rds-info -H
  expect err 'no librds host found'
  kill -TERM $!
  expect_exit 0 $!
  expect_json watch.out 'all(.hosts == [] and .connections == [])'
}
