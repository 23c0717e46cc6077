cmake_minimum_required(VERSION 4.4)
project(TierlineBenchmark LANGUAGES CXX)

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(Tierline REQUIRED)

add_executable(perceptron perceptron.cc)
target_compile_features(perceptron PRIVATE cxx_std_23)
target_link_libraries(perceptron PRIVATE Tierline::torch)
# As libtorch was built, since its headers lay classes out by it.
target_compile_definitions(perceptron PRIVATE NDEBUG)
