//! A subscriber to a Redis channel, as an application with an in-process cache would be.

use redis::{Commands, Connection, Msg};

use super::{PATIENCE, Redis, holds_within};

pub struct Listener {
    subscriber: Connection,
    publisher: Connection,
    channel: String,
}

impl Listener {
    pub fn on(cache: &Redis, channel: &str) -> Self {
        let mut subscriber = cache.connect();
        redis::cmd("SUBSCRIBE").arg(channel).exec(&mut subscriber).expect("SUBSCRIBE");
        Self { subscriber, publisher: cache.connect(), channel: channel.into() }
    }

    /// The messages since the last call.
    pub fn heard(&mut self) -> Vec<String> {
        // Redis delivers messages in order, so once this one is back, every earlier one has arrived.
        const END: &str = "the end of what was heard";
        self.publisher.publish::<_, _, ()>(&self.channel, END).expect("PUBLISH");
        let mut heard = Vec::new();
        loop {
            let reply = self.subscriber.recv_response().expect("a reply");
            let text: String = Msg::from_owned_value(reply).expect("a message").get_payload().expect("text");
            if text == END {
                return heard;
            }
            heard.push(text);
        }
    }

    /// Waits for a message, and returns all that came with it.
    #[track_caller]
    pub fn expect(&mut self, message: &str) -> Vec<String> {
        let mut heard = Vec::new();
        let came = holds_within(PATIENCE, || {
            heard.append(&mut self.heard());
            heard.iter().any(|text| text == message)
        });
        assert!(came, "{message} is not among {heard:?}");
        heard
    }
}
