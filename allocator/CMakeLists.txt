tierline_layer(allocator FOLDERS os)
