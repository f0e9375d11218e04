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

add_library(kiln-protocol STATIC base/file.cpp compile/protocol.cpp)
target_link_libraries(kiln-protocol PUBLIC kiln-internal ${CMAKE_DL_LIBS}
                      PRIVATE nlohmann_json::nlohmann_json)

file(GLOB public_headers CONFIGURE_DEPENDS ${root}/include/kiln/*.h)
file(GLOB steps CONFIGURE_DEPENDS ${root}/cache/*.cpp kernels/*.cpp launch/*.cpp prewarm/*.cpp
  runtime/*.cpp select/*.cpp shape/*.cpp specialize/*.cpp targets/*.cpp targets/*/*.cpp
  variant/*.cpp)
file(GLOB c_api CONFIGURE_DEPENDS c/*.cpp)
add_library(kiln SHARED ${steps} embedded_templates.cpp
  base/background.cpp base/digest.cpp base/fork.cpp
  compile/locate.cpp compile/locate_nvrtc.cpp compile/process.cpp compile/search.cpp
  compile/worker_compiler.cpp ${c_api})
add_library(kiln::kiln ALIAS kiln)
target_sources(kiln PUBLIC FILE_SET HEADERS BASE_DIRS ${root}/include FILES ${public_headers})
target_compile_features(kiln PUBLIC cxx_std_20)
target_include_directories(kiln SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR} ${ZSTD_INCLUDE_DIR}
                           ${HIREDIS_INCLUDE_DIR} ${SODIUM_INCLUDE_DIR})
target_link_libraries(kiln PRIVATE kiln-protocol SQLite::SQLite3 OpenSSL::SSL ${ZSTD_LIBRARY}
                      ${HIREDIS_LIBRARY} ${SODIUM_LIBRARY} nlohmann_json::nlohmann_json
                      OpenMP::OpenMP_CXX Threads::Threads)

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
  target_link_libraries(kiln-compile-clang PRIVATE kiln-protocol ${lldELF_LIBRARY}
    ${lldCommon_LIBRARY} ${clang-cpp_LIBRARY} ${LLVM_LIBRARY} ZLIB::ZLIB ${ZSTD_LIBRARY})
  set_target_properties(kiln-compile-clang PROPERTIES PREFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${KILN_WORKER_DIR})
  add_dependencies(kiln kiln-compile-clang)
endif()

# ---- The float64 reference, for `kiln run` and the tests

file(GLOB reference CONFIGURE_DEPENDS reference/*.cpp)
# It runs a variant's texts by itself, with parts that the library hides.
add_library(kiln-reference STATIC ${reference} shape/overlap.cpp shape/tensor_check.cpp
  variant/checks.cpp variant/header.cpp variant/pitfalls.cpp variant/values.cpp)
target_link_libraries(kiln-reference PUBLIC kiln kiln-internal PRIVATE OpenMP::OpenMP_CXX)

# ---- kiln

file(GLOB commands CONFIGURE_DEPENDS cli/*.cpp cli/tune/*.cpp)
file(GLOB grammar CONFIGURE_DEPENDS cli/grammar/*.cpp)
add_library(kiln-grammar OBJECT ${grammar})
target_link_libraries(kiln-grammar PRIVATE kiln-internal CLI11::CLI11)
# Optimising CLI11 costs more build time than it could ever save.
target_compile_options(kiln-grammar PRIVATE -O0)
add_executable(kiln-cli ${commands})
target_link_libraries(kiln-cli PRIVATE kiln-grammar kiln-reference nlohmann_json::nlohmann_json)
file(RELATIVE_PATH library_from_bin /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
set_target_properties(kiln-cli PROPERTIES OUTPUT_NAME kiln INSTALL_RPATH $ORIGIN/${library_from_bin})
