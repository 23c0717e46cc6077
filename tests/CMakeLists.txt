find_package(GTest REQUIRED)
include(GoogleTest)

set(layers allocator offload)
# These two start no thread, and nor do their tests, so there can be no race to find.
if(NOT TIERLINE_SANITIZE STREQUAL thread)
  list(APPEND layers profiler policy)
endif()

# One program per layer, from every source file in the folder that mirrors it.
foreach(layer IN LISTS layers)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  add_executable(${layer}_tests ${sources} support/sanitizer_options.cc)
  target_include_directories(${layer}_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${layer}_tests PRIVATE tierline_${layer} GTest::gmock_main Boost::headers)
  tierline_compile_by_folder(${layer}_tests)
  # These checks double the compiler's time, and are kept for the code under test.
  target_compile_options(${layer}_tests PRIVATE
                         -fno-sanitize=alignment,null,object-size,pointer-overflow,vptr)
  gtest_discover_tests(${layer}_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
endforeach()

# Policies are tested by driving the real scheduler on a virtual clock.
if(TARGET policy_tests)
  target_link_libraries(policy_tests PRIVATE tierline_offload)
endif()
