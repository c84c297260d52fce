#pragma once

// The whole C++ API. Link berth::berth.

#include "berth/controller.hpp"
#include "berth/error.hpp"
#include "berth/health.hpp"
#include "berth/lease.hpp"
#include "berth/lease_controller.hpp"
#include "berth/memory_resource.hpp"
#include "berth/mps.hpp"
#include "berth/pressure.hpp"
#include "berth/tenancy_gate.hpp"
