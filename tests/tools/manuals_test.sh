# shellcheck shell=bash

tools=(rds-ping rds-stress rds-info)

test_help_version_and_typos() {
  for tool in "${tools[@]}"; do
    expect_status 0 "$tool" --help
    expect out '^Examples:'
    expect_status 0 "$tool" --version
    expect out "^$tool \(librds\) [0-9]+\.[0-9]+\.[0-9]+$"
    expect_status 1 "$tool" --jsno
    expect err "^$tool: unknown option '--jsno'$"
  done
}

test_pages_have_every_option() {
  need groff
  for tool in "${tools[@]}"; do
    groff -man -ww -Tascii -rHY=0 -rLL=200n -P-cbou "$SOURCE/docs/man/$tool.1" >page 2>warnings
    [[ ! -s warnings ]] || fail "groff complains about $tool.1"
    expect_status 0 "$tool" --help
    grep -Eo '^  -[-a-zA-Z0-9,]+' out | tr -s ', ' '\n' | grep . >options
    while read -r option; do expect page "[ [,]$option\b"; done <options
  done
}
