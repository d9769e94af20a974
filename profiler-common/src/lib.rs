//! Shared layouts.
#![no_std]

/// The most events that one run can count.
pub const MAX_EVENTS: usize = 8;
