# Builds for manylinux_2_28, with what environment.sh has put in the folder KILN_TOOLCHAIN.
set(KILN_TOOLCHAIN $ENV{KILN_TOOLCHAIN} CACHE PATH "")
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES KILN_TOOLCHAIN)

cmake_path(GET KILN_TOOLCHAIN FILENAME CMAKE_SYSTEM_PROCESSOR)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_C_COMPILER ${KILN_TOOLCHAIN}/compiler/bin/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${KILN_TOOLCHAIN}/compiler/bin/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)

# Only Debian's folder is searched, and only for static libraries: the shared need a later glibc.
set(CMAKE_FIND_ROOT_PATH ${KILN_TOOLCHAIN}/debian)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(KILN_STATIC_CLANG ${KILN_TOOLCHAIN}/debian/usr/lib/llvm-19 CACHE PATH "")

# None of their symbols is exported, so a program can have copies of its own.
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -Wl,--exclude-libs,ALL,--gc-sections")
endforeach()
set(CMAKE_CXX_STANDARD_LIBRARIES "${KILN_TOOLCHAIN}/later_glibc.a -pthread -ldl -lrt" CACHE STRING "")
set(CMAKE_CXX_FLAGS_INIT "-isystem ${KILN_TOOLCHAIN}/debian/usr/include/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu")

# But OpenMP is shared: a process must have one, or two pools of threads fight for its cores.
foreach(language C CXX)
  set(OpenMP_${language}_FLAGS -fopenmp CACHE STRING "")
  set(OpenMP_${language}_LIB_NAMES gomp CACHE STRING "")
endforeach()
set(OpenMP_gomp_LIBRARY ${KILN_TOOLCHAIN}/openmp/lib/libgomp.so.1.0.0 CACHE FILEPATH "")

set(CMAKE_PROJECT_kiln_INCLUDE ${CMAKE_CURRENT_LIST_DIR}/manylinux.cmake)
