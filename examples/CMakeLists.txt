# Builds with Kiln, or on its own against an installed one.
cmake_minimum_required(VERSION 3.25)
project(kiln-examples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(kiln REQUIRED)
  enable_testing()
endif()

foreach(source attention.cpp c_api.c embedding.cpp external_target.cpp serve.cpp)
  cmake_path(GET source STEM example)
  add_executable(${example} ${source})
  target_link_libraries(${example} PRIVATE kiln::kiln ${CMAKE_DL_LIBS})
  add_test(NAME example.${example} COMMAND ${example})
  set_tests_properties(example.${example} PROPERTIES
    ENVIRONMENT KILN_CACHE_DIR=${CMAKE_BINARY_DIR}/test-cache)
endforeach()

# A sanitized library needs the runtime that the C++ flags name.
set_target_properties(c_api PROPERTIES LINKER_LANGUAGE CXX)

# The embedding program holds the text of its device headers.
file(READ embedding/kernel.h kernel_text)
file(READ embedding/arguments.h arguments_text)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             embedding/kernel.h embedding/arguments.h)
configure_file(embedding/sources.h.in generated/embedding/sources.h @ONLY)
target_include_directories(embedding PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
