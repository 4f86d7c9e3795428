use porthole_detect::Hit;
use porthole_protocols::Side;
use porthole_schema::Stream;
use porthole_schema::tables::Io;

use super::agent::Agent;
use super::peer::{Peer, Within};
use super::sink::{Actor, Sink, direction};

/// All that an event on a flow needs around it.
pub struct Scene<'a, 's> {
    pub actor: &'a Actor,
    pub peer: &'a Peer,
    pub agent: &'a mut Agent,
    pub sink: &'a mut Sink<'s>,
}

impl<'a> Scene<'a, '_> {
    fn is_outgoing(&self, side: Side) -> bool {
        (side == Side::Client) == self.peer.is_client
    }

    pub fn row(&self, side: Side, exchange: Option<(u64, &'static str)>) -> Io<'a> {
        Io {
            direction: direction(self.is_outgoing(side)),
            flow_id: Some(&self.peer.flow_id),
            exchange: exchange.filter(|_| !self.peer.is_mirror).map(|it| it.0 as i64),
            part: exchange.map(|it| it.1),
            ..Io::default()
        }
    }

    pub fn sight(
        &mut self,
        actor: &Actor,
        hit: &Hit,
        (stream, side): (Stream, Side),
        within: Within,
    ) {
        self.peer.sight(actor, hit, (stream, self.is_outgoing(side)), within, self.sink);
    }
}
