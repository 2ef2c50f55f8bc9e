# An ordinary interpreter cannot load a sanitized library.
if(RDS_SANITIZE)
  return()
endif()

# The system's interpreter is the one that has the system's pytest.
find_program(Python3_EXECUTABLE python3 HINTS /usr/bin)
find_package(Python3 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python3_FOUND)
  add_test(NAME python COMMAND sh -c "echo 'skipped: no Python 3.11 with headers' && exit 77")
  set_tests_properties(python PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_subdirectory(${PROJECT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/python)

file(GLOB files CONFIGURE_DEPENDS *_test.py)
foreach(file ${files})
  cmake_path(GET file STEM stem)
  add_test(NAME python.${stem}
           COMMAND ${Python3_EXECUTABLE} -m pytest -q -rs -p no:cacheprovider ${file})
  set_tests_properties(python.${stem} PROPERTIES LABELS system TIMEOUT 300
    SKIP_REGULAR_EXPRESSION "No module named pytest"
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;PYTHONDONTWRITEBYTECODE=1")
endforeach()
