cmake_minimum_required(VERSION 3.25)
project(kiln VERSION 0.1.0 DESCRIPTION "Attention kernels, written at run time" LANGUAGES CXX)

option(BUILD_TESTING "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(KILN_WITH_CLANG "Compile kernels for the CPU, which needs Clang's libraries" ON)
option(KILN_PYTHON "Build the Python module" OFF)
set(KILN_UNITY_BATCH 16 CACHE STRING "The sources that are compiled as one; 0 for all of a target")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Most of the time of a compile, and of clang-tidy, goes to other projects' headers.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE ${KILN_UNITY_BATCH})
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)

# The build tree has the layout of an installation, and all paths within either are relative.
set(KILN_WORKER_DIR ${CMAKE_INSTALL_LIBEXECDIR}/kiln)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# What all of the project's own code is built with.
add_library(kiln-internal INTERFACE)
target_include_directories(kiln-internal INTERFACE . include templates)
target_compile_options(kiln-internal INTERFACE -Wall -Wextra)
target_link_libraries(kiln-internal INTERFACE fmt::fmt-header-only)

add_subdirectory(lib)
include(cmake/install.cmake)

if(KILN_PYTHON)
  add_subdirectory(python)
endif()
if(BUILD_TESTING)
  enable_language(C)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
