//! Tests of writing an item in a caller's names.

use crate::sites::Outline;
use crate::sites::lines::Language;

/// The directive is the first line with `omp target`, and the call is the line with `CALL`. `none` stands for `None`.
fn between(extension: &str, callee: &str, caller: &str, item: &str) -> String {
    let line = |text: &str, mark| text.lines().position(|it| it.contains(mark)).unwrap() as u32 + 1;
    let parse = |text| Outline::parse(text, Language::of(extension)).unwrap();
    let found = parse(callee).in_caller(item, line(callee, "omp target"), &parse(caller), line(caller, "CALL"));
    found.unwrap_or("none".into())
}

fn c_callee(header: &str, body: &str) -> String {
    format!("{header}\n{{\n{body}\n#pragma omp target update to(z)\n}}\n")
}

fn c_caller(locals: &str, call: &str) -> String {
    format!("int main(int argc) {{\n{locals}\nfor (;;)\n{call}; // CALL\n}}\n")
}

fn c(header: &str, body: &str, locals: &str, call: &str, item: &str) -> String {
    let text = c_callee(header, body) + &c_caller(locals, call);
    between("cpp", &text, &text, item)
}

const F: &str = "void f(const double *__restrict__ a, int n)";

#[test]
fn parameters_become_arguments() {
    for (call, item, expected) in [
        ("f(x, m)", "a[0:n]", "x[0:m]"),
        ("t += f(n,\n a)", "a[:n]", "n[:a]"),
        ("f(s.u, p->n)", "a[0:n * 2]", "s.u[0:p->n*2]"),
        ("f(x, m + 1)", "a[n:n * 2]", "x[m+1:(m+1)*2]"),
        ("f(x, (size_t)m * m)", "a[0:n]", "x[0:(size_t)m*m]"),
        ("f(&y, 1)", "a[0:1]", "y"),
        ("f(&s, 1)", "a->u[0:a->n + a->m]", "s.u[0:s.n+s.m]"),
        ("f((const double *)x, 4)", "a[0:n]", "x[0:4]"),
        ("f(static_cast<double *>(x), 4)", "a[0:n]", "x[0:4]"),
    ] {
        assert_eq!(c(F, "", "double *x;", call, item), expected, "{call}");
    }
    assert_eq!(c("void f(map<int, int> t, double a[], S &s)", "", "", "f(q, x, r)", "a[0:s.n]"), "x[0:r.n]");
    assert_eq!(c("void f(S &s)", "", "", "f(r)", "s"), "r");
}

#[test]
fn uncertain_calls_give_nothing() {
    let calls = "f(v.data(), m); f(&x[k], m); f(x + k, m); f(x[k], m); f(&y, m); f((double *)bytes, m); f(raw, m); \
        f(x, g(m)); f(x, m++); f(x, m = 2); f(x, 'z' - m); f(x, 0.5 * m); f(x, real); f(x); f(x, m) + f(y, m); \
        o.f(x, m); f<int>(x, m); g(x, m); f(NULL, m)";
    for call in calls.split("; ") {
        assert_eq!(c(F, "", "char *bytes; void *raw; double real;", call, "a[0:n]"), "none", "{call}");
    }
    assert_eq!(c(F, "", "", "f(x, m)", "n"), "none", "a copy is not the caller's storage");
    assert_eq!(c("template <int N> void f(int *a)", "", "", "f(x)", "a[0:N]"), "none");
}

#[test]
fn assigned_parameters_give_nothing() {
    for body in ["n /= 2;", "a++;", "g(&n);", "int &r = n; r = 1;", "{ int n = 3; }", "in >> n;"] {
        assert_eq!(c(F, body, "", "f(x, m)", "a[0:n]"), "none", "{body}");
    }
    assert_eq!(c(F, "a[0] = n; if (a && n > 0) *a = 1;", "", "f(x, m)", "a[0:n]"), "x[0:m]");
    assert_eq!(c("void f(S *p)", "p->u = 0;", "", "f(q)", "p->u[0:1]"), "none");
}

#[test]
fn locals_become_their_initialisers() {
    let with = |body| c("void f(S args, int rows, void *raw)", body, "", "f(in, r + 1, w)", "u[0:n]");
    assert_eq!(with("double *u = args.u; const int k = g(1, 2), n = rows * args.cols;"), "in.u[0:(r+1)*in.cols]");
    assert_eq!(with("double *v = args.u, *u = v; int m = rows, n = 2 * m;"), "in.u[0:2*(r+1)]");
    for body in [
        "double *u = args.u; int n = rows; n--;",
        "double *u = args.u; int n; n = rows;",
        "double *u = args.u; static int n = rows;",
        "double *u = args.u; { int n = rows; }",
        "double *u = args.u; int n = n;",
        "double *u = args.u + 1; int n = rows;",
        "double *u = raw; int n = rows;",
        "char *u = (char *)args.u; int n = rows;",
        "double u[9]; int n = rows;",
        "double (*u)[9] = g(); int n = rows;",
        "auto [u, n] = args;",
    ] {
        assert_eq!(with(body), "none", "{body}");
    }
}

#[test]
fn globals_stay_where_the_caller_sees_them() {
    assert_eq!(c(F, "", "", "f(x, m)", "a[0:N]"), "x[0:N]");
    assert_eq!(c(F, "", "int k, N;", "f(x, m)", "a[0:N]"), "none");
    assert_eq!(c(F, "", "", "f(x, m)", "a[0:argc]"), "none");
    assert_eq!(c("void T::f(int n)", "", "", "f(m)", "z[0:n]"), "none");
    let (callee, caller) = (c_callee(F, ""), c_caller("", "f(x, m)"));
    assert_eq!(between("c", &callee, &caller, "z[0:n]"), "none");
    let mentioning = format!("extern int *z;\n{caller}");
    assert_eq!(between("c", &callee, &mentioning, "z[0:n]"), "z[0:m]");
    assert_eq!(between("c", &format!("static int *z;\n{callee}"), &mentioning, "z[0:n]"), "none");
    let below = format!("{caller}int *z;\n{callee}");
    assert_eq!(between("c", &below, &below, "z[0:n]"), "none");
}

fn fortran(dummy: &str, actual: &str, call: &str, item: &str) -> String {
    let text = format!(
        "module m\nreal :: z(9)\ncontains\nsubroutine F(A, n)\ninteger :: n\n{dummy}\n!$omp target update to(z)\n\
        end subroutine\nsubroutine g(k)\n{actual}\ndo i = 1, 9\ncall {call} ! CALL\nend do\n\
        end subroutine\nend module\n"
    );
    between("f90", &text, &text, item)
}

#[test]
fn fortran_items_keep_their_elements() {
    for (dummy, actual, call, item, expected) in [
        ("real :: a(n)", "real, allocatable :: x(:)", "f(X, k)", "A", "x"),
        ("real a(n)", "real*8 x(k)", "f(x, k - 1)", "a(1:2*n)", "x(1:2*(k-1))"),
        ("real, dimension(n, n) :: a", "real :: x(k, k)", "f(x, k)", "a(:, 1:n)", "x(:,1:k)"),
        ("type(t) :: a", "type(t) :: x", "f(x, k)", "a%u(1:a%n)", "x%u(1:x%n)"),
        ("real :: a(n)", "", "f(x, k)", "z(1:n)", "z(1:k)"),
        ("real :: a(n)", "real :: z(3)", "f(x, k)", "z", "none"),
        ("real :: a(n), w(n)", "", "f(x, k)", "w", "none"),
        ("real :: a(n)", "real :: x(0:k)", "f(x, k)", "a(1:n)", "none"),
        ("real :: a(n)", "real :: x(k, k)", "f(x, k)", "a(1:n)", "none"),
        ("real :: a(n, n)", "real :: x(9, k)", "f(x, k)", "a(1:n, 1:n)", "none"),
        ("real :: a(n)", "real, allocatable :: x(:)", "f(x, k)", "a(1:n)", "none"),
        ("real :: a(n)\nn = 2", "real :: x(k)", "f(x, k)", "a(1:n)", "none"),
        ("real :: a(n)", "real :: x(k)", "f(x(2:), k)", "a", "none"),
        ("real :: a(n)", "real :: x(k)", "f(n=k, a=x)", "a", "none"),
    ] {
        assert_eq!(fortran(dummy, actual, call, item), expected, "{dummy}, {actual}, {call}, {item}");
    }
}

#[test]
fn damaged_text_gives_no_panic() {
    let c =
        c_callee(F, "int k = (n), *u = a, w[2] = {}; auto [p] = a;") + &c_caller("double *x;", "f((double *)x, &m)");
    let fortran = "subroutine f(a, n)\nreal(8) a(n, n)\nreal*8 b\n!$omp target update to(a)\ncall f(a, n)\nend\n";
    let mut answers = 0;
    for (extension, text, item) in [("c", &c[..], "u[0:k->n]"), ("f90", fortran, "a(1:n,:)")] {
        for (at, with) in (0..text.len()).flat_map(|at| ["", ",", "()", "é"].map(|it| (at, it))) {
            let damaged = |text: &str| format!("{}{with}{}", &text[..at % text.len()], &text[at % text.len() + 1..]);
            let Some(outline) = Outline::parse(&damaged(text), Language::of(extension)) else { continue };
            for (item, call) in [item, &damaged(item)].into_iter().flat_map(|it| [(it, 5), (it, 9), (it, 99)]) {
                answers += usize::from(outline.in_caller(item, 4, &outline, call).is_some());
            }
        }
    }
    assert!(answers > 0);
}
