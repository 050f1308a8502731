//! Runs commands in a sandbox that means the same on every provider.
