# One test for each suite and each kernel in its `kernels=(...)` line.
file(GLOB suites CONFIGURE_DEPENDS suites/*.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${suites})
foreach(suite ${suites})
  cmake_path(GET suite STEM name)
  file(STRINGS ${suite} line REGEX "^kernels=")
  string(REGEX MATCHALL "[0-9.]+" kernels "${line}")
  if(NOT kernels)
    set(kernels 6.12)
  endif()
  foreach(kernel ${kernels})
    add_test(NAME lab.${name}.${kernel}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run --build ${PROJECT_BINARY_DIR}
                     --kernel ${kernel} ${name})
    set_tests_properties(lab.${name}.${kernel} PROPERTIES
                         LABELS lab RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 1500)
    if(name STREQUAL take_over)
      # Its scenarios are all thorough, so there is none to run without RDS_LAB_ALL.
      set_tests_properties(lab.${name}.${kernel} PROPERTIES
                           SKIP_REGULAR_EXPRESSION "run: no scenario matches")
    endif()
    if(name STREQUAL release OR name STREQUAL take_over)
      set_tests_properties(lab.${name}.${kernel} PROPERTIES FIXTURES_REQUIRED release)
    endif()
  endforeach()
endforeach()
