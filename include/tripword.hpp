// tripword for C++17: a header-only layer over tripword.h. Link with -ltripword.
//
// Breakers, limits and clocks are handles: copies share one object, and any number of threads may
// use it. What can fail returns a Result. Constructors and Result::value() throw instead, or, under
// -fno-exceptions, print the message and abort.
#ifndef TRIPWORD_HPP
#define TRIPWORD_HPP

#include "tripword/breaker.hpp"
#include "tripword/deferral.hpp"
#include "tripword/limits.hpp"
#include "tripword/monitoring.hpp"
#include "tripword/permit.hpp"
#include "tripword/policy.hpp"
#include "tripword/pool.hpp"
#include "tripword/registry.hpp"
#include "tripword/result.hpp"
#include "tripword/types.hpp"
#include "tripword/wait.hpp"

#endif
