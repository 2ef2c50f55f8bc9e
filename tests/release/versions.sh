# shellcheck shell=bash
# Runs the release's programs on the library of either version. $BUILD is today's build folder.
#
# Both ends of an exchange are the release's traffic program. So today's is free to change, and
# each exchange also shows that the old program works on the new library.

release=$BUILD/release

need_release() {
  [[ ! -e $release/skipped ]] || { cat "$release/skipped" && exit 77; }
  [[ -e $release/build/bin/traffic ]] || fail "first run: tests/release/build $release"
}

# library_folder release|today
library_folder() { if [[ $1 == today ]]; then echo "$BUILD/lib"; else echo "$release/build/lib"; fi; }

# expect_library VERSION PROGRAM: a path built into the program must not win over ours.
expect_library() {
  local folder
  folder=$(library_folder "$1")
  [[ $(LD_LIBRARY_PATH=$folder ldd "$2") == *"librds.so.0 => $folder/librds.so.0 "* ]] ||
    fail "$2 does not load the library in $folder"
}

# exec_traffic VERSION ARGUMENT...: replaces the shell, so that a background job's id is its own.
exec_traffic() {
  LD_LIBRARY_PATH=$(library_folder "$1") exec "$release/build/bin/traffic" --info "${@:2}"
}
