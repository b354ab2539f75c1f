//! A service that stands in for the network: it follows a node across restarts, and loses messages.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use lough_client::{Client, Error, Result};
use lough_common::service::{Replies, Requests, Service};
use lough_common::wire::{Reply, Request};
use parking_lot::Mutex;

type Rule<M> = Arc<Mutex<Box<dyn FnMut(&M) -> bool + Send>>>;

#[derive(Clone)]
pub struct Switchboard {
    node: Arc<Mutex<Arc<dyn Service>>>,
    loses_request: Rule<Request>,
    loses_reply: Rule<Reply>,
}

impl Switchboard {
    pub fn new(node: &Arc<dyn Service>) -> Self {
        Self {
            node: Arc::new(Mutex::new(node.clone())),
            loses_request: Arc::new(Mutex::new(Box::new(|_| false))),
            loses_reply: Arc::new(Mutex::new(Box::new(|_| false))),
        }
    }

    pub fn client(&self) -> Client {
        Client::new(Arc::new(self.clone()))
    }

    pub fn switch_to(&self, node: &Arc<dyn Service>) {
        *self.node.lock() = node.clone();
    }

    /// A request that the rule picks never arrives, and its conversation breaks.
    pub fn lose_requests(&self, rule: impl FnMut(&Request) -> bool + Send + 'static) {
        *self.loses_request.lock() = Box::new(rule);
    }

    /// A reply that the rule picks never arrives, and its conversation breaks.
    pub fn lose_replies(&self, rule: impl FnMut(&Reply) -> bool + Send + 'static) {
        *self.loses_reply.lock() = Box::new(rule);
    }
}

fn pass<M>(rule: &Rule<M>, message: &M) -> Result<()> {
    if rule.lock()(message) { Err(Error::unavailable("the network lost a message")) } else { Ok(()) }
}

impl Service for Switchboard {
    fn converse(&self, requests: Requests) -> Replies {
        let (request_rule, reply_rule) = (self.loses_request.clone(), self.loses_reply.clone());
        let requests = requests
            .and_then(move |frame| std::future::ready(pass(&request_rule, &frame.message).map(|()| frame)));
        let replies = self.node.lock().converse(requests.boxed());
        replies
            .and_then(move |frame| std::future::ready(pass(&reply_rule, &frame.message).map(|()| frame)))
            .boxed()
    }
}
