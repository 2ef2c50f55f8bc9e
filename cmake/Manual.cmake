# Makes section 7 pages from docs/, and for each C call a section 3 page that leads to rds-api(7).
find_program(RDS_LOWDOWN lowdown)
if(NOT RDS_LOWDOWN)
  message(STATUS "No lowdown: the library's manual pages are left out")
  return()
endif()

set(manual ${PROJECT_BINARY_DIR}/man)
file(MAKE_DIRECTORY ${manual}/man7)
add_custom_target(manual ALL)

# rds_add_manual(TOPIC SUMMARY): makes rds-TOPIC(7) from docs/TOPIC.md.
function(rds_add_manual topic summary)
  set(page ${manual}/man7/rds-${topic}.7)
  string(TOUPPER rds-${topic} title)
  add_custom_command(
    OUTPUT ${page}
    COMMAND sed -E -e "1s/.*/# rds-${topic} - ${summary}/" -f cmake/manual.sed docs/${topic}.md |
            ${RDS_LOWDOWN} -s -Tman --out-no-smarty -o ${page} -M title=${title}
            -M section=7 -M "source=librds ${PROJECT_VERSION}" -M "volume=librds Manual"
    COMMAND sed -i [[s/\\fC/\\fB/g]] ${page} # Code in bold, as is usual.
    DEPENDS docs/${topic}.md cmake/manual.sed
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    VERBATIM)
  target_sources(manual PRIVATE ${page})
endfunction()
rds_add_manual(api "the C interface of librds")
rds_add_manual(cpp "the C++ interface of librds")

set(headers ${PROJECT_SOURCE_DIR}/rds/rds.h ${PROJECT_SOURCE_DIR}/rds/testing.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
foreach(header ${headers})
  file(STRINGS ${header} declarations REGEX "^RDS_API ")
  string(REGEX MATCHALL "rds_[a-z_]+\\(" calls "${declarations}")
  string(REPLACE "(" "" calls "${calls}")
  foreach(call ${calls})
    file(CONFIGURE OUTPUT ${manual}/man3/${call}.3 CONTENT ".so man7/rds-api.7\n")
  endforeach()
endforeach()
install(DIRECTORY ${manual}/man3 ${manual}/man7 DESTINATION ${CMAKE_INSTALL_MANDIR})
