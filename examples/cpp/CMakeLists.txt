# cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH="$(tierline --cmake-prefix)"
# cmake --build build/example
cmake_minimum_required(VERSION 4.4)
project(TierlineExample LANGUAGES CXX)

find_package(Tierline REQUIRED)

add_executable(train train.cc)
target_link_libraries(train PRIVATE Tierline::torch)
# As libtorch was built, since its headers lay classes out by it.
target_compile_definitions(train PRIVATE NDEBUG)
