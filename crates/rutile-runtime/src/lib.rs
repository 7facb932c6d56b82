//! Devices, the cache, launching and running plans.
