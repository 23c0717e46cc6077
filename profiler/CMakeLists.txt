tierline_layer(profiler ABOVE allocator)
