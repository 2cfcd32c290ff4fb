//! Naming host data: by its list item, else by its symbol, else by a description.

use super::data_name::DataName;
use super::gcc_entries::{self, data_entries};
use super::list_item::ListItem;
use super::names::Names;
use super::source::Source;
use crate::acc_call::AccCall;
use crate::map_record::{GccItems, HostData};
use std::ffi::OsString;
use std::path::Path;

const MAX_DESCRIBED: usize = 4096;

impl Names {
    /// Names those of a directive's entries that certainly match its source. Its stack must have been learnt.
    pub fn learn_gcc_items(&mut self, items: &GccItems) {
        let id = |index: usize| items.first_id.wrapping_add(index as u64);
        let entries = data_entries(&items.entries);
        self.data.positions.extend(entries.iter().zip(1..).map(|(it, nth)| (id(it.index), (nth, entries.len()))));
        if let Some(call) = self.data.calls.get(&items.stack).filter(|_| items.openacc != AccCall::None) {
            self.data.openacc.insert(call.clone(), items.openacc);
        }
        let names = self.gcc_names(items).unwrap_or_default();
        self.variables.extend(names.into_iter().map(|(index, name)| (id(index), name)));
        for (index, (object, address)) in &items.statics {
            if self.variable(id(*index)).is_none()
                && let Some(name) = self.whole_symbol(object, *address, items.entries.get(*index))
            {
                self.variables.insert(id(*index), name);
            }
        }
    }

    /// The name of the static variable that one of GCC's entries is all of.
    fn whole_symbol(&mut self, object: &OsString, address: u64, entry: Option<&(u16, u64)>) -> Option<String> {
        let variables = self.objects.variables(object, self.naming.debug_folder.as_ref().map(Path::new))?;
        let symbol = variables.symbol(address).filter(|symbol| symbol.offset == 0)?;
        (symbol.shape?.bytes(0)? == entry?.1).then_some(symbol.name)
    }

    fn gcc_names(&mut self, items: &GccItems) -> Option<Vec<(usize, String)>> {
        let (call, folder) = (self.data.calls.get(&items.stack)?, self.naming.debug_folder.as_ref().map(Path::new));
        let frame = self.objects.frames(&call.object, call.address, folder).into_iter().next()?;
        let source = self.data.sources.entry(frame.file?).or_insert_with_key(|file| Source::read(file.as_ref()));
        let directive = source.directive_at(frame.line?)?;
        if items.openacc == AccCall::Compute && directive.openacc.is_compute() {
            self.data.openacc.insert(call.clone(), directive.openacc);
        } else if items.openacc != directive.openacc {
            return None;
        }
        let variables = self.objects.variables(&call.object, folder)?;
        let lookup = |path: &[String]| variables.find(call, path, false);
        Some(gcc_entries::names(directive, &items.entries, variables.compilation(call).gcc, &lookup))
    }

    /// A variable's name, or else its position among the items that GCC passes, if there are several.
    pub fn label(&self, variable: u64) -> Option<String> {
        let position = self.data.positions.get(&variable).filter(|(_, count)| *count > 1);
        self.variable(variable).cloned().or(position.map(|(nth, _)| format!("item {nth}")))
    }

    pub fn describe(&mut self, data: &HostData) -> DataName {
        let key = (data.variable, data.stack, data.bytes, data.static_address.clone());
        if let Some(known) = self.data.described.get(&key) {
            return known.clone();
        }
        let name = self.by_item(data).or_else(|| self.by_symbol(data)).or_else(|| self.as_this(data));
        let name = name.unwrap_or_else(|| DataName::described(self.description(data)));
        if self.data.described.len() == MAX_DESCRIBED {
            self.data.described.clear();
        }
        self.data.described.insert(key, name.clone());
        name
    }

    fn by_item(&mut self, data: &HostData) -> Option<DataName> {
        let text = self.variable(data.variable)?.clone();
        Some(self.with_shape(&text, data))
    }

    fn with_shape(&mut self, text: &str, data: &HostData) -> DataName {
        let (call, folder) = (self.data.calls.get(&data.stack), self.naming.debug_folder.as_ref().map(Path::new));
        let scope = call.and_then(|call| Some((call, self.objects.variables(&call.object, folder)?)));
        let is_fortran = scope.is_some_and(|(call, variables)| variables.compilation(call).is_fortran)
            || !text.contains('[') && text.ends_with(')');
        let item = ListItem::parse(text, is_fortran);
        let variable = scope.and_then(|(call, variables)| variables.find(call, &item.path, true));
        // A routine of OpenACC's is given a pointer to the data.
        let is_routines = call.and_then(|call| self.data.openacc.get(call)).is_some_and(|it| it.is_routine());
        let pointer = variable.as_ref().map(|it| &it.shape).filter(|it| it.is_pointer(0) && !is_fortran);
        let each = pointer.filter(|_| is_routines && item.section.is_empty()).and_then(|it| it.element(1).0);
        let count = each.and_then(|each| data.bytes.checked_div(each));
        let item = count.map_or(item, |count| ListItem::parse(&format!("{text}[0:{count}]"), false));
        DataName::of_item(item, is_fortran, variable.map(|it| it.shape), data.bytes)
    }

    fn by_symbol(&mut self, data: &HostData) -> Option<DataName> {
        let (object, address) = data.static_address.as_ref()?;
        let variables = self.objects.variables(object, self.naming.debug_folder.as_ref().map(Path::new))?;
        variables.symbol(*address).map(DataName::of_symbol)
    }

    /// clang gives no name to the object of a member function.
    fn as_this(&mut self, data: &HostData) -> Option<DataName> {
        let call = self.data.calls.get(&data.stack)?;
        let variables = self.objects.variables(&call.object, self.naming.debug_folder.as_ref().map(Path::new))?;
        let this = variables.find(call, &["this".into()], false)?;
        let is_this = variables.compilation(call).gcc.is_none() && this.shape.leaf_bytes == Some(data.bytes);
        is_this.then(|| self.with_shape("this[:1]", data))
    }

    fn description(&self, data: &HostData) -> String {
        let size = format!("{} byte{}", data.bytes, if data.bytes == 1 { "" } else { "s" });
        let (size, block) = match data.bytes {
            0 => ("a pointer".into(), "a pointer".into()),
            _ => (size.clone(), format!("a block of {size}")),
        };
        match self.data.positions.get(&data.variable) {
            Some((_, 1)) => format!("the directive's only item ({size})"),
            // Its order is not that of the source.
            Some((nth, count)) => format!("item {nth} of the {count} that GCC passes ({size})"),
            None => block,
        }
    }
}
