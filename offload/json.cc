// Boost.JSON, compiled once and hidden, so that no Boost library is loaded into the job.
#include <boost/json/src.hpp>
