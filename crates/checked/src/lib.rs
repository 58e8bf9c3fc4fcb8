//! `#[pg_extern]` trusts a function's SQL declaration, and reads the arguments before the body could check it. A
//! declaration that differs would then crash the server, as the tests in `boundary::declarations` show.

use proc_macro::TokenStream;
use quote::quote;
use syn::{FnArg, ItemFn, ReturnType, parse_macro_input, parse_quote};

/// Goes above `#[pg_extern]`. It adds a first argument, `Declared`, which is read first and makes the check.
#[proc_macro_attribute]
pub fn checked(_: TokenStream, function: TokenStream) -> TokenStream {
    let mut function = parse_macro_input!(function as ItemFn);
    let arguments = function.sig.inputs.iter().rfold(quote!(()), |rest, argument| match argument {
        FnArg::Typed(syn::PatType { ty, .. }) => quote!((#ty, #rest)),
        FnArg::Receiver(_) => rest,
    });
    let result = match &function.sig.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, result) => quote!(#result),
    };
    function.sig.inputs.insert(0, parse_quote!(_declared: crate::pg::function::Declared<#arguments, #result>));
    function.attrs.push(parse_quote!(#[allow(clippy::too_many_arguments, clippy::type_complexity)]));
    quote!(#function).into()
}
