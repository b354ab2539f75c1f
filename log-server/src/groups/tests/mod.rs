mod coordinator;
mod ledger;
