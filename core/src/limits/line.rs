//! A first-in-first-out list that anyone can leave in constant time.

/// Names one entry of a [`Line`], and no other after it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    index: usize,
    /// Counts the line's entries, from 1.
    pub serial: u64,
}

struct Node<T> {
    value: Option<T>,
    serial: u64,
    ahead: Option<usize>,
    behind: Option<usize>,
}

/// An entry that has stepped out keeps its value until it is removed.
pub(super) struct Line<T> {
    nodes: Vec<Node<T>>,
    vacant: Vec<usize>,
    first: Option<usize>,
    last: Option<usize>,
    joined: u64,
    len: u64,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), vacant: Vec::new(), first: None, last: None, joined: 0, len: 0 }
    }
}

impl<T> Line<T> {
    #[inline]
    pub fn join(&mut self, value: T) -> Position {
        self.joined += 1;
        self.len += 1;
        let node = Node { value: Some(value), serial: self.joined, ahead: self.last, behind: None };
        let index = self.vacant.pop().unwrap_or(self.nodes.len());
        match self.nodes.get_mut(index) {
            Some(vacant) => *vacant = node,
            None => self.nodes.push(node),
        }
        match self.last.replace(index) {
            Some(ahead) => self.nodes[ahead].behind = Some(index),
            None => self.first = Some(index),
        }
        Position { index, serial: self.joined }
    }

    /// The entries that have not stepped out.
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn first(&mut self) -> Option<(Position, &mut T)> {
        let index = self.first?;
        let Node { value, serial, .. } = &mut self.nodes[index];
        Some((Position { index, serial: *serial }, value.as_mut()?))
    }

    /// `None` once the entry has been removed.
    pub fn get(&mut self, position: Position) -> Option<&mut T> {
        let Node { value, serial, .. } = &mut self.nodes[position.index];
        value.as_mut().filter(|_| *serial == position.serial)
    }

    /// Must be called once for each entry, before [`remove`](Self::remove).
    pub fn step_out(&mut self, position: Position) {
        self.len -= 1;
        let Node { ahead, behind, .. } = self.nodes[position.index];
        match ahead {
            Some(ahead) => self.nodes[ahead].behind = behind,
            None => self.first = behind,
        }
        match behind {
            Some(behind) => self.nodes[behind].ahead = ahead,
            None => self.last = ahead,
        }
    }

    pub fn remove(&mut self, position: Position) -> Option<T> {
        self.vacant.push(position.index);
        self.nodes[position.index].value.take()
    }
}
