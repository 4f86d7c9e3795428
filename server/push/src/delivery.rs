//! Gets some items to a target, but for those that it will not have.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Failure, Parcel, Sink, event};

/// Items on their way. Once it has been tried, it goes on from where it failed.
pub struct Delivery<T> {
    pub parcels: Vec<Parcel<T>>,
    /// The last is the next request.
    unsent: Option<Vec<Range<usize>>>,
    /// By their place, with why.
    pub refused: BTreeMap<usize, String>,
    /// How many of a request the target has dropped without naming them, and why.
    pub dropped: Vec<(u64, String)>,
}

impl<T> Delivery<T> {
    pub fn new(parcels: Vec<Parcel<T>>) -> Self {
        Self { parcels, unsent: None, refused: BTreeMap::new(), dropped: Vec::new() }
    }

    fn requests(&self, (count, bytes): (usize, usize)) -> Vec<Range<usize>> {
        let (mut requests, mut size) = (Vec::<Range<usize>>::new(), 0);
        for (place, parcel) in
            self.parcels.iter().enumerate().filter(|it| !self.refused.contains_key(&it.0))
        {
            size += parcel.bytes;
            match requests
                .last_mut()
                .filter(|it| it.end == place && it.len() < count && size <= bytes)
            {
                Some(request) => request.end += 1,
                None => {
                    requests.push(place..place + 1);
                    size = parcel.bytes;
                }
            }
        }
        requests.reverse();
        requests
    }

    /// How many items are left to send, once it has failed on the way.
    pub fn left(&self) -> Option<usize> {
        self.unsent.as_ref().map(|all| all.iter().map(Range::len).sum())
    }

    pub fn add(&mut self, parcels: Vec<Parcel<T>>) {
        let places = self.parcels.len()..self.parcels.len() + parcels.len();
        self.unsent
            .iter_mut()
            .for_each(|all| drop(all.splice(..0, places.clone().rev().map(|it| it..it + 1))));
        self.parcels.extend(parcels);
    }

    /// The error is never a refusal.
    pub fn attempt<S: Sink<Item = T>>(
        &mut self,
        sink: &mut S,
        is_stopped: &dyn Fn() -> bool,
    ) -> Result<(), Failure> {
        let mut unsent = self.unsent.take().unwrap_or_else(|| self.requests(sink.limits()));
        while let Some(range) = unsent.pop() {
            let sent = if is_stopped() {
                Err(Failure::later("it is stopping"))
            } else {
                sink.send(&self.parcels[range.clone()])
            };
            match sent {
                Ok(dropped) => self
                    .dropped
                    .extend(dropped.map(|(count, why)| (count.min(range.len() as u64), why))),
                Err(Failure::Refused(why, place)) => match place
                    .filter(|it| *it < range.len())
                    .or((range.len() == 1).then_some(0))
                {
                    Some(place) => {
                        self.refused.insert(range.start + place, why);
                        unsent.extend(
                            [range.start + place + 1..range.end, range.start..range.start + place]
                                .into_iter()
                                .filter(|it| !it.is_empty()),
                        );
                    }
                    None => unsent.extend([
                        range.start + range.len() / 2..range.end,
                        range.start..range.start + range.len() / 2,
                    ]),
                },
                Err(later) => {
                    unsent.push(range);
                    self.unsent = Some(unsent);
                    return Err(later);
                }
            }
        }
        let last_refused = (0..self.parcels.len())
            .rev()
            .filter(|_| S::PAGES_PEOPLE)
            .map_while(|it| Some((it..it + 1, self.refused.remove(&it)?)));
        let (doubted, mut reasons): (Vec<_>, Vec<_>) = last_refused.unzip();
        self.unsent = (S::RESENDS || !doubted.is_empty()).then_some(doubted);
        reasons.pop().map_or_else(|| sink.confirm(is_stopped), |why| Err(Failure::later(why)))
    }
}

pub fn test<S: Sink>(mut sink: S) -> Result<&'static str, Failure> {
    let mut parcels = Vec::new();
    event::for_a_test().iter().for_each(|event| sink.take(event, &mut parcels));
    if let Some((1.., why)) = sink.send(&parcels[..1])? {
        return Err(Failure::later(format!("it rejected the event: {why}")));
    }
    sink.confirm(&|| false)?;
    Ok(sink.remark().unwrap_or("it took the test"))
}
