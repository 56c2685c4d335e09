//! One step in a dataset's tree of nodes, as plain data.
//!
//! A saved preparation contains the JSON of its nodes, and a loader's state contains a hash of that JSON. So names
//! never change, and a new field is omitted from the JSON while it has its default.

use std::any::Any;

use serde::{Deserialize, Serialize};

use super::Dataset;
use super::fit::{Training, Trim};
use super::info::DatasetInfo;
use super::operator::Operator;
use super::ops::columns::{
    Calendar, Compute, Custom, Declare, Encode, Join, Label, MapNode, Mark, Number, Read, ScaleNode, Select, Stack,
};
#[cfg(feature = "text")]
use super::ops::columns::{Chat, Preferences, Tokenize};
use super::ops::rows::{Draw, Filter, Split, Take};
use super::ops::series::{Extend, FillForward, Group, ParseTimes, Rank, Regular, SplitTime, WithTime};
use super::ops::source::{Cached, Robot, Scan};
use super::ops::union::{Concat, Mix};
use crate::error::Result;

/// Each line names a node and its struct, which has `bind` and `describe`.
macro_rules! nodes {
    ($($(#[doc = $doc:literal])* $(#[serde($serde:meta)])? $name:ident($data:ty) $(if $feature:literal)?,)+) => {
        #[derive(Clone, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[expect(clippy::large_enum_variant, reason = "a plan has few nodes, each behind an `Arc`")]
        pub(crate) enum Node {
            $($(#[cfg(feature = $feature)])? $(#[doc = $doc])* $(#[serde($serde)])? $name($data),)+
        }

        $($(#[cfg(feature = $feature)])? impl From<$data> for Node {
            fn from(data: $data) -> Self {
                Self::$name(data)
            }
        })+

        impl Node {
            /// Validates the step against its inputs, and prepares it to run. No row is read.
            pub(super) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Operator)> {
                match self {
                    $($(#[cfg(feature = $feature)])? Self::$name(data) => {
                        data.bind(inputs).map(|(info, operator)| (info, operator.into()))
                    })+
                }
            }

            /// The node's struct, if it is a `T`.
            pub(super) fn get<T: 'static>(&self) -> Option<&T> {
                match self {
                    $($(#[cfg(feature = $feature)])? Self::$name(data) => (data as &dyn Any).downcast_ref(),)+
                }
            }

            /// The step as a user would write it. Empty for a step that is part of another.
            pub(crate) fn describe(&self) -> String {
                match self {
                    $($(#[cfg(feature = $feature)])? Self::$name(data) => data.describe(),)+
                }
            }
        }
    };
}

nodes! {
    // Sources.
    Scan(Scan),
    Robot(Robot),
    Cached(Cached),
    // Steps that compute columns. They keep the rows, and are saved in a preparation.
    Select(Select),
    Declare(Declare),
    Read(Read),
    Number(Number),
    Mark(Mark),
    /// Its later inputs are the data that it is fitted on.
    Encode(Encode),
    Label(Label),
    /// Its last input is the data that it is fitted on.
    Scale(ScaleNode),
    Stack(Stack),
    /// Its second input is the other table.
    Join(Join),
    Calendar(Calendar),
    Compute(Compute),
    Map(MapNode),
    Tokenize(Tokenize) if "text",
    Chat(Chat) if "text",
    Preferences(Preferences) if "text",
    #[serde(skip)]
    Custom(Custom),
    // Steps that make series, or change their time steps.
    ParseTimes(ParseTimes),
    Rank(Rank),
    Group(Group),
    Regular(Regular),
    Extend(Extend),
    WithTime(WithTime),
    FillForward(FillForward),
    // Steps that choose rows or time steps.
    Filter(Filter),
    Take(Take),
    Draw(Draw),
    /// Its last input decides the strata.
    Split(Split),
    SplitTime(SplitTime),
    Training(Training),
    Trim(Trim),
    // Steps over several datasets.
    Concat(Concat),
    Mix(Mix),
}

impl Node {
    /// How many of the node's `inputs` are parents, which its rows come from. Parents come first.
    pub(super) fn parents(&self, inputs: usize) -> usize {
        if matches!(self, Self::Concat(_) | Self::Mix(_)) { inputs } else { inputs.min(1) }
    }

    /// Whether the node produces new rows, rather than rows of a parent.
    pub(super) fn has_own_rows(&self) -> bool {
        matches!(self, Self::Scan(_) | Self::Group(_))
    }

    /// Whether the node's rows are those of its one parent, one for one.
    pub(super) fn keeps_rows(&self) -> bool {
        use Node::*;
        !matches!(
            self,
            Scan(_) | Group(_) | Filter(_) | Take(_) | Split(_) | SplitTime(_) | Training(_) | Concat(_) | Mix(_)
        )
    }
}
