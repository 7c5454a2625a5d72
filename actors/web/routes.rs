//! The page's addresses, and the headers of every response.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Query, Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{Html, IntoResponse, Redirect, Response},
    routing::{MethodRouter, get, post},
};
use maud::Markup;

use super::{
    actions::{self, Action},
    address::Address,
    blocking::on_a_thread,
    door::{Admission, Door},
    site::Site,
    updates, views,
};
use crate::{
    ReportFormat,
    model::{Error, ErrorCode, Result},
    report::html::{self, into_text},
};

const SCRIPT: &str = include_str!("assets/page.js");
const PAGE_STYLE: &str = include_str!("assets/page.css");
const ICON: &str = include_str!("assets/icon.svg");
/// The content security policy of every response that sets none of its own.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// All the addresses are side by side in the door's folder, so that a link needs only its last part.
pub(super) fn router(site: Arc<Site>, door: Arc<Door>) -> Router {
    let routes = [
        ("", view(views::home)),
        ("batch", view(views::batch)),
        ("job", view(views::job)),
        ("review", view(views::review)),
        ("finish", view(views::finish)),
        ("report", get(report)),
        ("charts", view(views::charts)),
        ("diff", view(views::diff)),
        ("transcript", view(views::transcript)),
        ("updates", get(updates::stream)),
        ("act", post(act)),
        ("page.js", asset("text/javascript; charset=utf-8", SCRIPT)),
        ("report.css", asset("text/css; charset=utf-8", html::STYLE)),
        ("page.css", asset("text/css; charset=utf-8", PAGE_STYLE)),
        ("icon.svg", asset("image/svg+xml", ICON)),
    ];
    let mut router = Router::new();
    for (name, handler) in routes {
        router = router.route(&format!("{}{name}", door.folder()), handler);
    }
    router
        .layer(middleware::from_fn_with_state(door, guard))
        .with_state(site)
}

/// Lets the door rule on each request, and adds the security headers to each response.
async fn guard(State(door): State<Arc<Door>>, request: Request, next: Next) -> Response {
    let mut response = match door.admit(request.method(), request.uri(), request.headers()) {
        Admission::Admitted => next.run(request).await,
        Admission::FirstVisit => ([(header::SET_COOKIE, door.cookie())], Redirect::to(door.folder())).into_response(),
        Admission::NoSecret => {
            let advice = "Open the whole URL that `pi-actors web` printed. Each start prints a new one.";
            (StatusCode::UNAUTHORIZED, advice).into_response()
        }
        Admission::Foreign => (StatusCode::FORBIDDEN, "This page answers only at its own address.").into_response(),
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

fn asset(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<Site>> {
    get(move || async move { ([(header::CONTENT_TYPE, content_type)], text) })
}

/// Makes the handler that renders a view.
fn view(render: fn(&Site, &Address) -> Result<Markup>) -> MethodRouter<Arc<Site>> {
    get(
        move |State(site): State<Arc<Site>>, Query(address): Query<Address>| async move {
            html_response(on_a_thread(move || render(&site, &address).map(into_text)).await)
        },
    )
}

/// The static report, under its own policy, which allows its inline styles and no script at all.
async fn report(State(site): State<Arc<Site>>, Query(address): Query<Address>) -> Response {
    let report = on_a_thread(move || {
        let client = site.project(&address)?.client;
        client.report(&address.batch_id(), ReportFormat::Html).wait()
    });
    match report.await {
        Ok(report) => ([(header::CONTENT_SECURITY_POLICY, html::POLICY)], Html(report)).into_response(),
        Err(error) => html_response(Err(error)),
    }
}

/// Handles a form that the script has sent.
async fn act(State(site): State<Arc<Site>>, Query(address): Query<Address>, Json(action): Json<Action>) -> Response {
    match on_a_thread(move || actions::carry_out(&site, &address, action)).await {
        Ok(outcome) => Json(outcome).into_response(),
        Err(error) => (status_for(&error), error.message).into_response(),
    }
}

fn html_response(rendered: Result<String>) -> Response {
    match rendered {
        Ok(text) => Html(text).into_response(),
        Err(error) => (status_for(&error), Html(into_text(views::error(&error)))).into_response(),
    }
}

fn status_for(error: &Error) -> StatusCode {
    match error.code {
        ErrorCode::NotFound => StatusCode::NOT_FOUND,
        ErrorCode::Store | ErrorCode::Io => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    }
}
