"""Stand-ins for bindings that are no longer maintained."""
