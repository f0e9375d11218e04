# Each NAME_fuzzer.cpp is a libFuzzer harness, with its first inputs in seeds/NAME.
option(KILN_FUZZ "Link the fuzzers, as the asan and fuzz presets do" OFF)
file(GLOB harnesses CONFIGURE_DEPENDS *_fuzzer.cpp)

# Other builds only compile them, which keeps them up to date and linted.
if(NOT KILN_FUZZ)
  add_library(kiln-fuzzers OBJECT ${harnesses})
  target_link_libraries(kiln-fuzzers PRIVATE kiln-internal)
  set_target_properties(kiln-fuzzers PROPERTIES UNITY_BUILD OFF)
  target_compile_options(kiln-fuzzers PRIVATE -O0)
  return()
endif()

# A harness calls what the library otherwise hides.
set_target_properties(kiln kiln-base kiln-cache kiln-protocol PROPERTIES CXX_VISIBILITY_PRESET default)
add_custom_target(kiln-fuzzers)
foreach(harness IN LISTS harnesses)
  get_filename_component(fuzzer ${harness} NAME_WE)
  add_executable(${fuzzer} ${harness})
  target_link_libraries(${fuzzer} PRIVATE kiln kiln-internal)
  target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
  add_dependencies(kiln-fuzzers ${fuzzer})
endforeach()
