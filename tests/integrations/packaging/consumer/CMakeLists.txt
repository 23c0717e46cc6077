# The C++ example as a user builds it, with the tests' scenarios added to the same translation unit,
# because torch's headers take most of the time.
cmake_minimum_required(VERSION 4.4)
project(TierlineConsumer LANGUAGES CXX)

add_subdirectory(../../../../examples/cpp example)
target_sources(train PRIVATE scenarios.cpp)
set_target_properties(train PROPERTIES UNITY_BUILD ON)
target_link_options(train PRIVATE LINKER:--wrap=main)
