set(root ${PROJECT_SOURCE_DIR})

# ---- libkiln

file(GLOB_RECURSE templates CONFIGURE_DEPENDS ${root}/templates/*.h)
list(APPEND templates ${root}/include/kiln/grid_index.h)
add_custom_command(
  OUTPUT embedded_templates.cpp
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=embedded_templates.cpp -DSOURCE_DIR=${root}
          "-DHEADERS=${templates}" -P ${root}/cmake/embed_templates.cmake
  DEPENDS ${templates} ${root}/cmake/embed_templates.cmake
  VERBATIM)
set_property(SOURCE embedded_templates.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

add_library(kiln-protocol STATIC compile/protocol.cpp)
target_link_libraries(kiln-protocol PUBLIC kiln-base PRIVATE nlohmann_json::nlohmann_json)

# The reference runs a variant's texts by itself, and so shares these.
add_library(kiln-variant STATIC shape/overlap.cpp shape/tensor_check.cpp
  variant/checks.cpp variant/header.cpp variant/pitfalls.cpp variant/values.cpp)
target_link_libraries(kiln-variant PUBLIC kiln-internal)

file(GLOB public_headers CONFIGURE_DEPENDS ${root}/include/kiln/*.h)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(FILTER sources EXCLUDE REGEX ^compile/worker/)
foreach(part kiln-protocol kiln-variant)
  get_target_property(built_apart ${part} SOURCES)
  list(REMOVE_ITEM sources ${built_apart})
endforeach()
add_library(kiln SHARED ${sources} embedded_templates.cpp)
add_library(kiln::kiln ALIAS kiln)
target_sources(kiln PUBLIC FILE_SET HEADERS BASE_DIRS ${root}/include FILES ${public_headers})
target_compile_features(kiln PUBLIC cxx_std_20)
target_link_libraries(kiln PRIVATE kiln-cache kiln-protocol kiln-variant
                      nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)

set_target_properties(kiln PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
if(NOT SKBUILD) # A wheel holds no links, so it would hold the library twice.
  set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION})
endif()
# Kiln's threads and the default runtime outlive a dlclose, so their code must too.
target_link_options(kiln PRIVATE LINKER:-z,nodelete)
if(NOT KILN_FUZZ) # The fuzzers call what is hidden.
  target_link_options(kiln PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/kiln.map)
  set_target_properties(kiln PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/kiln.map)
endif()

file(RELATIVE_PATH worker_from_library /${CMAKE_INSTALL_LIBDIR} /${KILN_WORKER_DIR}/kiln-compile)
target_compile_definitions(kiln PRIVATE KILN_VERSION="${PROJECT_VERSION}"
  KILN_WORKER_FROM_LIBRARY="${worker_from_library}"
  KILN_CLANG_LIBRARY="${KILN_CLANG_LIBRARY}" KILN_CLANG_MAJOR=${KILN_CLANG_MAJOR})

# ---- kiln-compile

add_executable(kiln-compile
  compile/worker/corex.cpp compile/worker/hiprtc.cpp compile/worker/main.cpp
  compile/worker/nvrtc.cpp compile/worker/rtc.cpp targets/cuda/driver.cpp)
target_link_libraries(kiln-compile PRIVATE kiln-protocol nlohmann_json::nlohmann_json)
set_target_properties(kiln-compile PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${KILN_WORKER_DIR})
add_dependencies(kiln kiln-compile)

if(KILN_WITH_CLANG)
  add_library(kiln-compile-clang MODULE compile/worker/clang.cpp)
  target_include_directories(kiln-compile-clang SYSTEM PRIVATE ${llvm_includedir})
  target_link_libraries(kiln-compile-clang PRIVATE kiln-protocol ${clang_libraries} ZLIB::ZLIB
                        ${ZSTD_LIBRARY})
  set_target_properties(kiln-compile-clang PROPERTIES PREFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${KILN_WORKER_DIR})
  add_dependencies(kiln kiln-compile-clang)
endif()
