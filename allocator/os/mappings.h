// The files that this process has mapped, and how their pages leave it.
#pragma once

#include <vector>

#include "tierline/allocator/os/memory.h"

namespace tierline::os {

struct DataMapping {
  Range range;
  bool droppable;  // It has no page that the file does not have too.
};

// Mappings of 1 MiB or more of files on drives, other than code. Walks the page tables.
std::vector<DataMapping> data_mappings();
// Whether there are any, without that walk.
bool maps_data();

// Mappings of files that are droppable and read-only, as the code of a library is.
std::vector<Range> clean_mappings();

// Unmaps the pages, to be mapped again on use. This loses data unless the range is droppable.
void drop_pages(Range range);
// Loses nothing, but leaves pages that another process maps too, and dirty ones.
void page_out(Range range);

}  // namespace tierline::os
