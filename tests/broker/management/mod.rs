//! Access control, policies and the management API: one file for each area.

pub mod kit;

mod bindings;
mod browsing;
mod clients;
mod definitions;
mod exchanges;
mod listing;
mod messages;
mod metrics;
mod moving;
mod overview;
mod permissions;
mod policies;
mod policy_keys;
mod queue_changes;
mod queues;
mod safety;
mod tags;
mod topic_permissions;
mod users;
mod vhosts;
