rds_add_gtest(base_test SOURCES address_test.cpp log_test.cpp settings_test.cpp
              LIBRARIES rds_objects LABELS unit)
target_compile_definitions(base_test PRIVATE SETTINGS_PAGE="${PROJECT_SOURCE_DIR}/docs/settings.md")
