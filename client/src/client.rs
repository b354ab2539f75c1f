//! The handle that everything else hangs from.

use std::sync::Arc;

use lough_common::Result;
use lough_common::service::Service;
use lough_common::wire::{Frame, Reply, Request};
use parking_lot::Mutex;

use crate::Profile;
use crate::conversation::{Conversation, expect_reply};
use crate::transport::{MAX_UDP_PAYLOAD_BYTES, QuicService};

const MOST_IDLE_LOOKUPS: usize = 32;

/// A node's operations. Clones share one connection.
#[derive(Clone)]
pub struct Client {
    service: Arc<dyn Service>,
    /// Conversations that have had their last lookup answered. Using one again saves opening and closing it.
    idle_lookups: Arc<Mutex<Vec<Conversation>>>,
}

impl Client {
    /// Connects over QUIC, verifies the node's certificate and presents the token.
    pub async fn connect(profile: &Profile) -> Result<Self> {
        Ok(Self::new(Arc::new(QuicService::connect(profile, MAX_UDP_PAYLOAD_BYTES).await?)))
    }

    /// A client of any service, such as a node in this process.
    pub fn new(service: Arc<dyn Service>) -> Self {
        Self { service, idle_lookups: Arc::default() }
    }

    pub(crate) fn converse(&self) -> Conversation {
        Conversation::open(&*self.service)
    }

    /// Opens a conversation with a request that changes nothing. It is sent a second time if it
    /// fails, since the connection may have died unnoticed while it was idle.
    pub(crate) async fn query(
        &self,
        request: impl Into<Frame<Request>>,
    ) -> Result<(Frame<Reply>, Conversation)> {
        let request = request.into();
        let attempt = async |request| {
            let mut conversation = self.converse();
            Ok::<_, crate::Error>((conversation.ask(request).await?, conversation))
        };
        match attempt(request.clone()).await {
            Err(error) if error.is_retryable() => attempt(request).await,
            result => result,
        }
    }

    /// Like [`Client::query`], for a request that may follow others of its kind in one conversation.
    pub(crate) async fn ask_lookup(&self, request: Frame<Request>) -> Result<Frame<Reply>> {
        let idle = self.idle_lookups.lock().pop();
        let mut conversation = idle.unwrap_or_else(|| self.converse());
        let reply = match conversation.ask(request.clone()).await {
            Err(error) if error.is_retryable() => {
                conversation = self.converse();
                conversation.ask(request).await?
            }
            reply => reply?,
        };
        let mut idle = self.idle_lookups.lock();
        if idle.len() < MOST_IDLE_LOOKUPS {
            idle.push(conversation);
        }
        Ok(reply)
    }

    /// The one reply to a request that changes nothing.
    pub(crate) async fn read(&self, request: Request) -> Result<Reply> {
        Ok(self.query(request).await?.0.message)
    }

    /// Sends, once, a request that changes something and is answered with `Done`.
    pub(crate) async fn command(&self, request: Request) -> Result<()> {
        expect_reply!(self.converse().ask(request).await?.message, Reply::Done => ())
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
