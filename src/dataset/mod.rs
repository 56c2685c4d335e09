//! Files seen through filters, groups and specs.
