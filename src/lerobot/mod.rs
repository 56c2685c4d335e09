//! Opens a LeRobot dataset as one row an episode.
