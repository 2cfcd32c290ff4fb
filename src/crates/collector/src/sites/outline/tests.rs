//! Tests of the outline.

use super::statements::{Outline, Statement};
use crate::sites::lines::Language;
use std::collections::BTreeSet;

fn outline(text: &str, extension: &str) -> Outline {
    Outline::parse(text, Language::of(extension)).unwrap()
}

/// `3-5`, then `b` if it needs braces and `j` if it may jump out.
fn shown(statement: Option<Statement>) -> String {
    let flag = |is_set, text| if is_set { text } else { "" };
    let show =
        |it: Statement| format!("{}-{}{}{}", it.first, it.last, flag(it.needs_braces, "b"), flag(it.may_jump_out, "j"));
    statement.map_or("none".into(), show)
}

/// Checks each line that ends in `@ STATEMENT` or `@ STATEMENT in LOOP...`. The sample's first line is line 1.
#[track_caller]
fn check(extension: &str, sample: &str) -> Outline {
    let code = Vec::from_iter(sample.lines().map(|it| it.split(" @ ").next().unwrap())).join("\n");
    let outline = outline(&code, extension);
    for (line, text) in (1..).zip(sample.lines()) {
        let Some((_, expected)) = text.split_once(" @ ") else { continue };
        let loops = Vec::from_iter(outline.loops(line).into_iter().map(|it| shown(Some(it)))).join(" ");
        let found = shown(outline.statement(line)) + if loops.is_empty() { "" } else { " in " } + &loops;
        assert_eq!(found, expected, "line {line}: {text}");
    }
    outline
}

fn span(outline: &Outline, a: u32, b: u32) -> String {
    shown(outline.span(outline.statement(a).unwrap(), outline.statement(b).unwrap()))
}

#[test]
fn c_directives_have_their_bodies() {
    let outline = check(
        "c",
        r"void f(int n) { @ none
          for (int t = 0; t < n; t++) { @ 2-14 in 2-14
            #pragma omp target \ @ 3-7 in 2-14
                map(a[0:n]) @ 3-7 in 2-14
            #pragma omp teams distribute @ 3-7 in 2-14
            for (int i = 0; i < n; i++) @ 3-7 in 2-14
              a[i] = 0; @ 3-7 in 2-14
            #pragma omp target update from(a[0:n]) @ 8-8 in 2-14
            #pragma omp target data map(a) @ 9-11 in 2-14
            #pragma acc kernels @ 10-11b in 2-14
            { a[0] = 1; } @ 10-11b in 2-14
            g(a, @ 12-13 in 2-14
              n); @ 12-13 in 2-14
          };
          #pragma omp parallel
          #pragma omp for collapse(2)
          for (i = 0; i < n; i++) @ 15-19 in 15-19
            for (j = 0; j < n; j++) @ none in 15-19
              g(); @ 19-19b in 15-19
          #pragma unroll
          while (g()) { @ 20-23 in 20-23
            a(); b(); @ none in 20-23
          }
        }
        void h() {
          g();
        }",
    );
    assert_eq!([span(&outline, 8, 3), span(&outline, 10, 12), span(&outline, 8, 19)], ["3-8", "9-13", "2-19"]);
    assert_eq!([span(&outline, 2, 8), span(&outline, 8, 26)], ["2-14", "none"]);
    assert_eq!(outline.directive(4).unwrap().mapped.len(), 1);
}

#[test]
fn c_jumps_leave_only_what_is_inside_their_target() {
    let outline = check(
        "c",
        "int f() {
          do { @ 2-14 in 2-14
            if (a) @ 3-6j in 2-14
              break; @ 4-4bj in 2-14
            else if (b) continue; @ 3-6j in 2-14
            else g(); @ none in 2-14
            switch (c) { @ 7-13 in 2-14
            case A::B:
              g(); @ 9-9b in 2-14
              h(); @ 10-10 in 2-14
              break;
            default: g(); @ none in 2-14
            }
          } while (g()); @ 2-14 in 2-14
          for (;;) CHECK(x); @ 15-15j in 15-15j
        again:
          g(); @ 17-17b
        }
        #define CHECK(x) if (x) return 1",
    );
    assert_eq!([span(&outline, 9, 10), span(&outline, 10, 11), span(&outline, 2, 17)], ["9-10b", "10-11j", "none"]);
}

#[test]
fn a_lambda_is_a_function() {
    let outline = check(
        "cpp",
        r#"namespace n { template <class T> struct S : B<T> {
          S() : a{1}, b(2) {
            for (auto &x : std::vector<int>{1, 2}) { @ 3-11 in 3-11
              auto s = R"x(} " )" @ 4-5 in 3-11
                 { )x"; @ 4-5 in 3-11
              run([&](int i) -> int { @ 6-10 in 3-11
                while (i) @ 7-8 in 7-8
                  g('}'); @ 8-8b in 7-8
                return 1; @ 9-9j
              });
            }
            try { @ 12-14j
              g(); @ 13-13
            } catch (...) { throw; }
          }
        }; }"#,
    );
    assert_eq!([span(&outline, 4, 6), span(&outline, 4, 8)], ["4-10", "none"]);
}

#[test]
fn added_lines_stay_out_of_conditionals_and_macros() {
    check(
        "c",
        "void f() {
        #ifdef HOST
          #pragma omp parallel for
        #else
          #pragma omp target teams loop @ 2-7
        #endif
          for (;;) g(); @ 2-7
        #if A
          for (i = 0; i < 1; i++) {
        #else
          for (i = 0; i < 2; i++) { @ none
        #endif
            g(); @ 13-13 in 8-14
          }
        #if 0
          }
        #endif
          EACH(i)
            g(); @ none
          EACH(i) {
            g(); @ 21-21
          }
        #if A
          g(); @ 24-24
          if (x) @ none
        #endif
          g(); @ 27-27b
        }
        void unclear() { else g();
          g(); @ none
        }",
    );
}

#[test]
fn fortran_in_free_form() {
    let outline = check(
        "F90",
        "subroutine s(a) @ none
          real :: a(n) @ none
          steps: DO WHILE (more()) @ 3-19 in 3-19
            !$omp target teams distribute & @ 4-9 in 3-19
            !$omp& map(a) @ 4-9 in 3-19
            do i = 1, n @ 4-9 in 3-19
              a(i) = 0 @ 4-9 in 3-19
            enddo
            !$omp end target teams distribute @ 4-9 in 3-19
            !$acc data copy(a) @ 10-15j in 3-19
            do concurrent (i = 1:n) @ 11-14j in 3-19 11-14j
              if (a(i) > 0) exit steps @ 12-12j in 3-19 11-14j
              x = 1; do = 2 @ none in 3-19 11-14j
            end do
            !$acc end data
            print *, 'a & @ 16-17 in 3-19
              &b', x
            if (x) stop @ 18-18 in 3-19
          end do steps
          !$omp target @ 20-23
          !$omp parallel do
          do i = 1, n; a(i) = 1; end do
          !$omp end target
          if (x) then @ 24-28j
            call g @ 25-25
          else
            read (1, *, end=9) x @ 27-27j
          end if
          !GCC$ unroll 2
          do i = 1, 2 @ 29-31 in 29-31
          end do
        contains
          subroutine t
            call g @ 34-34
          end subroutine
          subroutine unclear
            call g @ none
            end do
          end subroutine
        end",
    );
    assert_eq!([span(&outline, 4, 12), span(&outline, 25, 27), span(&outline, 25, 34)], ["4-15j", "24-28j", "none"]);
}

#[test]
fn a_fortran_end_directive_belongs_to_the_nearest_construct() {
    check(
        "F90",
        "program p
          !$omp target data map(a) @ 2-8
          !$omp target @ 3-7
          block
            a = 1
          end block
          !$omp end target
          !$omp end target data
        #ifdef ACC
          !$acc parallel loop @ 9-15
        #else
          !$omp target teams loop @ 9-15
        #endif
          do i = 1, n
          end do
        end",
    );
}

#[test]
fn fortran_in_fixed_form() {
    check(
        "f",
        "      PROGRAM P
      DO 10 I = 1, N @ 2-7 in 2-7
      DO 10 J = 1, N @ none in 2-7
C$OMP TARGET UPDATE TO(A) @ 4-4 in 2-7
      CALL G(A, @ 5-6 in 2-7
     &       B)
   10 CONTINUE @ none in 2-7
      DO 20 I = 1, N @ 8-10j in 8-10j
      IF (X) GO TO 30
   20 END DO
   30 CALL G @ none
      END",
    );
}

fn listed(set: BTreeSet<String>) -> String {
    Vec::from_iter(set).join(" ")
}

#[test]
fn host_code_leaves_out_the_device() {
    let c = "void f() {
        std::vector<int> v(3), *w; size_t k;
        for (i = 0; i <= n; ++j) a[i] = b * c + *d;
        #pragma omp target map(hidden)
        { hidden[0] = on_device(); }
        if (x == y && z) g(&e, &h[1], sizeof(q));
        s.m <<= 1; p->r--; *u = 0;
        }";
    let code = outline(c, "cpp").host_code(2, 7);
    assert!(code.names.contains("b") && !code.names.contains("hidden"));
    assert_eq!([code.assigned, code.called, code.indexed].map(listed), ["e i j k m r s v w", "g v", "a d h p u w"]);
    let fortran = "do I = 1, n\n if (x == y) A(i) = f(b)\n call g\n s%m = 1\n allocate(c(k))\n end do\n end";
    let code = outline(fortran, "f90").host_code(1, 6);
    assert_eq!([code.assigned, code.called, code.indexed].map(listed), ["c i m s", "a c f g", "a c f"]);
}

#[test]
fn broken_and_deep_files_have_no_statements() {
    assert!(["void f() {", "#if A", "#endif", "f(]"].iter().all(|it| Outline::parse(it, Language::C).is_none()));
    assert!(Outline::read("/no/such/file.c".as_ref()).is_none());
    for (extension, start, open, close, end) in [
        ("c", "void f() {\n", "if (a) {\n", "}\n", "}"),
        ("cpp", "void f() {\n", "g([] {\n", "});\n", "}"),
        ("f90", "program p\n", "do\n", "end do\n", "end"),
    ] {
        let nested = |depth| [start, &open.repeat(depth), &close.repeat(depth), end].concat();
        assert_eq!(shown(outline(&nested(20), extension).statement(2)), "2-41");
        assert_eq!(outline(&nested(20_000), extension).statement(2), None);
        assert_eq!(outline("", extension).statement(1), None);
    }
}
