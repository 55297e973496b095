//! The list of endpoints, which is replaced as a whole.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Shared;
use super::endpoint::{Member, Record};
use crate::breaker::{Breaker, BuildError};
use crate::platform::fork;
use crate::rules::pool::ejection::Standing;
use crate::rules::pool::pick::Circle;
use crate::scope::OpenScope;
use crate::settings::{SettingError, SettingErrorKind, check_name, shorten};

/// The most endpoints that a pool may have.
pub const MAX_ENDPOINTS: usize = 10_000;

pub(super) struct Table {
    pub members: Vec<Member>,
    pub indices: HashMap<Box<str>, usize>,
    pub circle: Circle,
}

impl Table {
    pub fn new(members: Vec<Member>) -> Self {
        let indices = members.iter().map(|member| member.breaker.name().into()).zip(0..).collect();
        Self { circle: Circle::new(members.len() as u32), indices, members }
    }

    pub fn find(&self, name: &str) -> Option<&Member> {
        self.indices.get(name).map(|&index| &self.members[index])
    }
}

/// The names, if a pool may have them. It reads no further than the limit.
pub(super) fn checked(
    endpoints: impl IntoIterator<Item: AsRef<str>>,
) -> Result<Vec<String>, SettingError> {
    let refuse = |why| Err(SettingError::new(SettingErrorKind::BadValue, "endpoints", why));
    let (mut names, mut seen) = (Vec::new(), HashSet::new());
    for name in endpoints {
        let name = name.as_ref();
        check_name(name)?;
        if names.len() == MAX_ENDPOINTS {
            return refuse(format!("a pool has at most {MAX_ENDPOINTS} endpoints"));
        } else if name.is_empty() {
            return refuse(format!("endpoint number {} has an empty name", names.len() + 1));
        } else if !seen.insert(name.to_owned()) {
            return refuse(format!("the endpoint {:?} is listed twice", shorten(name)));
        }
        names.push(name.to_owned());
    }
    if names.is_empty() { refuse("a pool needs at least one endpoint".into()) } else { Ok(names) }
}

impl Shared {
    pub(super) fn set_endpoints(self: &Arc<Self>, names: &[String]) -> Result<(), BuildError> {
        let mut made = HashMap::new();
        loop {
            let old = self.table.load_full();
            let standing = match old.members.is_empty() {
                true => Standing::FOUNDING,
                false => Standing::joining(self.parts.clock.now()),
            };
            let mut members = Vec::with_capacity(names.len());
            for name in names {
                members.push(match old.find(name).or(made.get(name)) {
                    Some(known) => known.clone(),
                    None => {
                        let member = self.make(name, standing)?;
                        made.insert(name, member.clone());
                        member
                    }
                });
            }
            let new = Arc::new(Table::new(members));
            if Arc::ptr_eq(&self.table.compare_and_swap(&old, new), &old) {
                self.keep_one_serving();
                return Ok(());
            }
        }
    }

    fn make(self: &Arc<Self>, name: &str, standing: Standing) -> Result<Member, BuildError> {
        let scope = OpenScope::open(name, &self.scope, &self.parts.clock)?;
        let breaker = Breaker::at(name, scope, self.parts.clone());
        let record = Arc::new(Record::new(Arc::downgrade(self), standing, self.parts.clock.now()));
        breaker.raw().set_observer(record.clone());
        Ok(Member { breaker, record })
    }

    /// Takes all back if all are ejected: the others have left the list, or were ejected in a race.
    ///
    /// Every ejection and every new list is followed by this, and all are `SeqCst`, so whichever
    /// comes last sees the rest.
    pub(super) fn keep_one_serving(&self) {
        let table = self.table.load_full();
        if table
            .members
            .iter()
            .all(|member| Standing(member.record.standing.load(SeqCst)).is_ejected())
        {
            table.members.iter().for_each(|member| member.record.take_back(member.breaker.raw()));
        }
    }

    /// A forked child has none of the threads whose calls were in flight.
    #[inline]
    pub(super) fn follow_fork(&self) {
        let process = fork::generation();
        if self.process.load(Relaxed) != process && self.process.swap(process, Relaxed) != process {
            self.table.load().members.iter().for_each(|it| it.record.in_flight.store(0, Relaxed));
        }
    }
}
