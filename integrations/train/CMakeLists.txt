add_executable(tierline_train main.cc)
set_target_properties(tierline_train PROPERTIES OUTPUT_NAME tierline-train)
# It only parses arguments, and CLI11 takes three times as long to compile when optimised.
target_compile_options(tierline_train PRIVATE -O0)
target_link_libraries(tierline_train PRIVATE tierline_trainer tierline_offload CLI11::CLI11)
target_link_options(tierline_train PRIVATE -static-libstdc++ -static-libgcc)
