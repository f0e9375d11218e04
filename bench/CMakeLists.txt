find_package(benchmark REQUIRED)

add_executable(kiln-bench-jit jit.cpp)
target_link_libraries(kiln-bench-jit PRIVATE kiln-reference benchmark::benchmark ${CMAKE_DL_LIBS})

add_executable(kiln-bench-cache cache.cpp)
target_link_libraries(kiln-bench-cache PRIVATE kiln kiln-cache benchmark::benchmark)
# What it times is in the library.
target_compile_options(kiln-bench-cache PRIVATE -O0)

add_executable(kiln-bench-peaks peaks.cpp)
target_link_libraries(kiln-bench-peaks PRIVATE kiln kiln-internal)
