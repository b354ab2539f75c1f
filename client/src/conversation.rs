//! One exchange of requests and replies with a node.

use futures::StreamExt;
use futures::channel::mpsc;
use lough_common::service::{Replies, Service};
use lough_common::wire::{Frame, Reply, Request};
use lough_common::{Error, Result};
use parking_lot::Mutex;

/// Dropping it releases whatever it holds on the node.
pub(crate) struct Conversation {
    /// Each caller bounds what it sends before it waits for a reply.
    requests: mpsc::UnboundedSender<Frame<Request>>,
    /// Never locked. The mutex makes a conversation `Sync`, so that its holder can be shared.
    replies: Mutex<Replies>,
}

impl Conversation {
    pub fn open(service: &dyn Service) -> Self {
        let (requests, receiver) = mpsc::unbounded();
        Self { requests, replies: Mutex::new(service.converse(receiver.map(Ok).boxed())) }
    }

    /// Queues a request, which leaves while a reply is awaited.
    pub fn send(&self, request: impl Into<Frame<Request>>) {
        // If the node has ended the conversation, the next reply says why.
        _ = self.requests.unbounded_send(request.into());
    }

    /// The next reply, or `None` if the node has ended the conversation. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Frame<Reply>>> {
        self.replies.get_mut().next().await.transpose()
    }

    /// The next reply, when one is due. Safe to cancel.
    pub async fn reply(&mut self) -> Result<Frame<Reply>> {
        self.next()
            .await?
            .ok_or_else(|| Error::unavailable("the node ended the conversation without a reply"))
    }

    pub async fn ask(&mut self, request: impl Into<Frame<Request>>) -> Result<Frame<Reply>> {
        self.send(request);
        self.reply().await
    }
}

/// Takes a reply apart, or fails if it is not the one that the protocol calls for.
macro_rules! expect_reply {
    ($reply:expr, $pattern:pat $(if $guard:expr)? => $value:expr) => {
        match $reply {
            $pattern $(if $guard)? => Ok($value),
            other => Err(lough_common::Error::internal(format!("the node replied out of turn: {other:?}"))),
        }
    };
}
pub(crate) use expect_reply;
