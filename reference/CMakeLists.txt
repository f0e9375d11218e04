# The float64 reference, for `kiln run`, `kiln check` and the tests.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(kiln-reference STATIC ${sources})
target_link_libraries(kiln-reference PUBLIC kiln kiln-internal PRIVATE kiln-variant OpenMP::OpenMP_CXX)
target_compile_options(kiln-reference PRIVATE $<$<CONFIG:Release>:-O3>)
