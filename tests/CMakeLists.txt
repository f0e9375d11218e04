find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(host)
add_subdirectory(c)
add_subdirectory(emulator)
add_subdirectory(conformance)
add_subdirectory(fuzz)
