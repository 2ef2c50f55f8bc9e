# Makes rds-api(7) from docs/api.md, and for each call a section 3 page that leads to it.
find_program(RDS_LOWDOWN lowdown)
if(NOT RDS_LOWDOWN)
  message(STATUS "No lowdown: the library's manual pages are left out")
  return()
endif()

set(manual ${PROJECT_BINARY_DIR}/man)
file(MAKE_DIRECTORY ${manual}/man7)
add_custom_command(
  OUTPUT ${manual}/man7/rds-api.7
  COMMAND sed -E -f cmake/manual.sed docs/api.md |
          ${RDS_LOWDOWN} -s -Tman --out-no-smarty -o ${manual}/man7/rds-api.7 -M title=RDS-API
          -M section=7 -M "source=librds ${PROJECT_VERSION}" -M "volume=librds Manual"
  COMMAND sed -i [[s/\\fC/\\fB/g]] ${manual}/man7/rds-api.7 # Code in bold, as is usual.
  DEPENDS docs/api.md cmake/manual.sed
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  VERBATIM)
add_custom_target(manual ALL DEPENDS ${manual}/man7/rds-api.7)

file(STRINGS rds/rds.map calls REGEX "^ +rds_")
string(REGEX MATCHALL "rds_[a-z_]+" calls "${calls}")
foreach(call ${calls})
  file(CONFIGURE OUTPUT ${manual}/man3/${call}.3 CONTENT ".so man7/rds-api.7\n")
endforeach()
install(DIRECTORY ${manual}/man3 ${manual}/man7 DESTINATION ${CMAKE_INSTALL_MANDIR})
