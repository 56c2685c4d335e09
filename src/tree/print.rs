//! Trees as text, written as Python would write them.

use std::fmt;

use super::Tree;
use crate::error::Printable;

const LINE_WIDTH: usize = 88;

impl<T> Tree<T> {
    /// The tree as text, with `leaf` for each leaf.
    ///
    /// A container puts its items on lines of their own if one of them spans lines, or if there are
    /// several and they would exceed `line_width`. A namespace always does.
    pub fn print(&self, line_width: usize, leaf: impl Fn(&T) -> String) -> String {
        self.text(line_width, &leaf)
    }

    fn text(&self, line_width: usize, leaf: &dyn Fn(&T) -> String) -> String {
        let text = |child: &Self| child.text(line_width, leaf);
        let (open, items, close): (_, Vec<_>, _) = match self {
            Self::Leaf(value) => return leaf(value),
            Self::None => return "None".into(),
            Self::Static(value) => return format!("Static({})", value.text()),
            Self::List(items) => ("[".into(), items.iter().map(text).collect(), "]"),
            Self::Tuple(items) if items.len() == 1 => ("(".into(), vec![text(&items[0]) + ","], ")"),
            Self::Tuple(items) => ("(".into(), items.iter().map(text).collect(), ")"),
            Self::Dict(entries) => {
                ("{".into(), entries.iter().map(|(key, child)| format!("{key}: {}", text(child))).collect(), "}")
            }
            Self::NamedTuple(name, fields) => {
                let fields = fields.iter().map(|(name, child)| format!("{}={}", Printable(name), text(child)));
                (format!("{}(", Printable(name)), fields.collect(), ")")
            }
            Self::Namespace(_) => {
                let sorted = self.sorted_children().into_iter();
                let fields = sorted.map(|(_, (step, child))| format!("{} = {}", Printable(&step.name()), text(child)));
                ("Namespace(".into(), fields.collect(), ")")
            }
        };
        let too_wide = items.len() > 1 && items.iter().map(|item| item.chars().count() + 2).sum::<usize>() > line_width;
        if too_wide || items.iter().any(|item| item.contains('\n') || matches!(self, Self::Namespace(_))) {
            format!("{open}\n  {}\n{close}", items.join(",\n").replace('\n', "\n  "))
        } else {
            format!("{open}{}{close}", items.join(", "))
        }
    }
}

impl<T: fmt::Display> fmt::Display for Tree<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.print(LINE_WIDTH, T::to_string))
    }
}
