//! A first-in-first-out list that anyone can leave in constant time.

/// Names one entry of a [`Line`] until it is removed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket(usize);

struct Node<T> {
    value: Option<T>,
    ahead: Option<Ticket>,
    behind: Option<Ticket>,
}

/// An entry that has stepped out keeps its value and its ticket until it is removed.
pub(super) struct Line<T> {
    nodes: Vec<Node<T>>,
    vacant: Vec<Ticket>,
    first: Option<Ticket>,
    last: Option<Ticket>,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), vacant: Vec::new(), first: None, last: None }
    }
}

impl<T> Line<T> {
    pub fn join(&mut self, value: T) -> Ticket {
        let node = Node { value: Some(value), ahead: self.last, behind: None };
        let ticket = self.vacant.pop().unwrap_or(Ticket(self.nodes.len()));
        match self.nodes.get_mut(ticket.0) {
            Some(vacant) => *vacant = node,
            None => self.nodes.push(node),
        }
        match self.last.replace(ticket) {
            Some(ahead) => self.nodes[ahead.0].behind = Some(ticket),
            None => self.first = Some(ticket),
        }
        ticket
    }

    pub fn first(&self) -> Option<Ticket> {
        self.first
    }

    pub fn get(&mut self, ticket: Ticket) -> &mut T {
        self.nodes[ticket.0].value.as_mut().expect("a ticket is not used after its removal")
    }

    /// Must be called once for each entry, before [`remove`](Self::remove).
    pub fn step_out(&mut self, ticket: Ticket) {
        let Node { ahead, behind, .. } = self.nodes[ticket.0];
        match ahead {
            Some(ahead) => self.nodes[ahead.0].behind = behind,
            None => self.first = behind,
        }
        match behind {
            Some(behind) => self.nodes[behind.0].ahead = ahead,
            None => self.last = ahead,
        }
    }

    pub fn remove(&mut self, ticket: Ticket) -> T {
        self.vacant.push(ticket);
        self.nodes[ticket.0].value.take().expect("a ticket is removed once")
    }
}
