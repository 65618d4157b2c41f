//! Who is calling: a password, or a token that stands for one.
//!
//! A token is signed with the address's internal secret, so every shard accepts it and none stores
//! it. The signature covers the password's hash, so a new password revokes the user's tokens.

use std::sync::Arc;

use axum::http::{HeaderMap, header::AUTHORIZATION};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use jiff::Timestamp;
use ring::hmac;
use serde::{Deserialize, Serialize};
use topicmesh_admin::{LogIn, Session};

use super::{Call, Fault, Outcome};
use crate::{Broker, accounts::Account};

const TICKET_S: i64 = 60;
const SESSION_S: i64 = 12 * 60 * 60;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Proof {
    Password,
    Ticket,
    Session,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    user: String,
    proof: Proof,
    expires_s: i64,
}

pub async fn log_in(call: Call, request: LogIn) -> Outcome<LogIn> {
    let (proof, lifetime_s) = match (call.proof, request.ticket) {
        (Proof::Password, true) => (Proof::Ticket, TICKET_S),
        (Proof::Password | Proof::Ticket, false) => (Proof::Session, SESSION_S),
        // Otherwise a token could be kept alive for ever.
        _ => {
            return Err(Fault::unauthorized("a token cannot be renewed; log in with the password"));
        }
    };
    let user = call.user().to_owned();
    let expires_s = Timestamp::now().as_second() + lifetime_s;
    let claims = serde_json::to_vec(&Claims { user: user.clone(), proof, expires_s });
    let claims = BASE64_URL_SAFE_NO_PAD.encode(claims.expect("claims are plain data"));
    let signature = hmac::sign(&key(call.broker(), &call.account), claims.as_bytes());
    Ok(Session {
        token: format!("{claims}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)),
        user,
        address: call.broker().identity.name.clone(),
    })
}

pub async fn authenticate(
    broker: &Broker,
    headers: &HeaderMap,
) -> Result<(Arc<Account>, Proof), Fault> {
    match headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' ')) {
        Some((scheme, pair)) if scheme.eq_ignore_ascii_case("Basic") => {
            let account = check_password(broker, pair).await;
            Ok((
                account.ok_or_else(|| Fault::unauthorized("wrong name or password"))?,
                Proof::Password,
            ))
        }
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("Bearer") => {
            check_token(broker, token).ok_or_else(|| {
                Fault::unauthorized("the token has expired or is not valid; log in again")
            })
        }
        _ => Err(Fault::unauthorized("log in with an Authorization header, Basic or Bearer")),
    }
}

async fn check_password(broker: &Broker, pair: &str) -> Option<Arc<Account>> {
    let pair = String::from_utf8(BASE64_STANDARD.decode(pair).ok()?).ok()?;
    let (user, password) = pair.split_once(':')?;
    broker.accounts.log_in(user, password).await
}

fn check_token(broker: &Broker, token: &str) -> Option<(Arc<Account>, Proof)> {
    let (signed, signature) = token.split_once('.')?;
    let claims: Claims =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(signed).ok()?).ok()?;
    let account = broker.accounts.roster().get(&claims.user)?.clone();
    let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
    hmac::verify(&key(broker, &account), signed.as_bytes(), &signature).ok()?;
    (Timestamp::now().as_second() < claims.expires_s).then_some((account, claims.proof))
}

fn key(broker: &Broker, account: &Account) -> hmac::Key {
    let secret = format!("{} {}", broker.identity.token.current(), account.user.password_hash);
    hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())
}
