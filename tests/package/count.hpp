#pragma once

#include <tutti/tutti.hpp>

int count_ranks(tutti::communicator& world);
