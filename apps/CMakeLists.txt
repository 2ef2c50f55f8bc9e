add_subdirectory(common)

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
list(REMOVE_ITEM folders ${CMAKE_CURRENT_SOURCE_DIR}/common/CMakeLists.txt)
foreach(folder ${folders})
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
