//! Who is calling: a password, or a token that stands for one.
//!
//! A token is signed with the address's internal secret, so every shard accepts it and none stores
//! it. The signature covers the password's hash, so a new password revokes the user's tokens. The
//! log has those that were logged out. A ticket is also remembered by the shard that issued it,
//! until it is used.

use std::sync::Arc;

use axum::http::{HeaderMap, header::AUTHORIZATION};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use jiff::Timestamp;
use ring::hmac;
use serde::{Deserialize, Serialize};
use topicmesh_admin::{Count, LogIn, LogOut, Session};
use topicmesh_engine::Request;
use topicmesh_proto::records::Revoked;

use super::{
    Call, Fault, Outcome,
    shards::{self, Question},
};
use crate::{Broker, accounts::Account, host::Host, random};

const TICKET_S: i64 = 60;
const SESSION_S: i64 = 12 * 60 * 60;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Proof {
    Password,
    Ticket { id: u64, shard: u32 },
    Session { id: u64, expires_s: i64 },
}

#[derive(Serialize, Deserialize)]
struct Claims {
    user: String,
    proof: Proof,
    expires_s: i64,
}

pub async fn log_in(call: Call, request: LogIn) -> Outcome<LogIn> {
    let (broker, id, now_s) =
        (call.broker(), u64::from_le_bytes(random()), Timestamp::now().as_second());
    let session = (Proof::Session { id, expires_s: now_s + SESSION_S }, SESSION_S);
    let (proof, lifetime_s) = match (call.proof, request.ticket) {
        (Proof::Password, true) => {
            broker.tickets.issue(id);
            (Proof::Ticket { id, shard: broker.identity.ordinal }, TICKET_S)
        }
        (Proof::Password, false) => session,
        (Proof::Ticket { id, shard }, false) => {
            match shards::ask(broker, shard, Question::Redeem { id }).await? {
                true => session,
                false => return Err(Fault::unauthorized("that link has been used; get another")),
            }
        }
        // Otherwise a token could be kept alive for ever.
        _ => {
            return Err(Fault::unauthorized("a token cannot be renewed; log in with the password"));
        }
    };
    let user = call.user().to_owned();
    let expires_s = now_s + lifetime_s;
    let claims = serde_json::to_vec(&Claims { user: user.clone(), proof, expires_s });
    let claims = BASE64_URL_SAFE_NO_PAD.encode(claims.expect("claims are plain data"));
    let signature = hmac::sign(&key(call.broker(), &call.account), claims.as_bytes());
    Ok(Session {
        token: format!("{claims}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)),
        user,
        address: call.broker().identity.name.clone(),
    })
}

pub async fn log_out(call: Call, _: LogOut) -> Outcome<LogOut> {
    let token =
        as_revoked(call.proof).ok_or_else(|| Fault::invalid("only a token can be logged out"))?;
    call.request(Request::Revoke(token)).await?;
    // A shard that does not answer now has it before it serves again.
    shards::ask_all::<()>(call.broker(), Question::CatchUp).await?;
    Ok(Count { count: 1 })
}

fn as_revoked(proof: Proof) -> Option<Revoked> {
    let Proof::Session { id, expires_s } = proof else { return None };
    Some(Revoked { token: id, until_ms: expires_s as u64 * 1000 })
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
            let invalid =
                || Fault::unauthorized("the token has expired or is not valid; log in again");
            let (account, proof) = check_token(broker, token).ok_or_else(invalid)?;
            let is_revoked = move |host: &mut Host| {
                as_revoked(proof).is_some_and(|it| host.shard.is_revoked(it))
            };
            if broker.host.ask(is_revoked).await? { Err(invalid()) } else { Ok((account, proof)) }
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
